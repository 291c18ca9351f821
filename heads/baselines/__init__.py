"""The heads that VideoGraph is compared with."""
