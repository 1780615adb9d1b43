//! Property tests of the collections against plain models.
