//! Internal to Coracle: the schema table, codecs, selectors and quantities.
