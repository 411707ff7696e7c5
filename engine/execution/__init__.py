"""Running a graph: the loop, its tasks, parallel steps, subgraphs and `interrupt()`."""
