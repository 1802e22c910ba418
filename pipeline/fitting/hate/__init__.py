"""`fit hate-text`: teaching a text encoder to tell hate from the mention of a group."""
