"""Small real graphs, each runnable alone and through `pausepoint demo`."""
