"""`make bench`: shardmill against its peers, as ratios within one run. docs/speed.md has the method and figures."""
