"""The sources of threads behind `review.backend.Backend`."""
