"""Times align beside its peers. Only the peer_ modules need more than the standard library."""
