//! QUIC for eddyline.
