"""The records that a run leaves behind, and the contract of the saver that keeps them."""
