"""Growing one tree: the loop, the histograms, the search for a cut, and the criteria."""
