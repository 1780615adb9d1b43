//! A web server and reverse proxy that a site file describes.
