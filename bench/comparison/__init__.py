"""mxjit beside other libraries: the parts of against_peers.py and chart.py."""
