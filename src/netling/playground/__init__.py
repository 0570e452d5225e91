"""The playground: a local page on which the real engine trains while you watch."""
