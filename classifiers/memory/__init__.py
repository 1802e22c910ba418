# OLD NAMES: for call sites that are not yet renamed.
