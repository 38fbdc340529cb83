"""The Input base class and the readers built on it."""
