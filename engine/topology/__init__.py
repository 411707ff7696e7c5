"""From the description of a graph to the tables that a superstep looks things up in."""
