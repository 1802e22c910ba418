"""`fit`: training the captioners, and the sentiment and hate models, that feature stages use."""
