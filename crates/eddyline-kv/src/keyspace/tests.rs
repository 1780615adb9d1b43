//! Property tests of the keyspace against plain models.
