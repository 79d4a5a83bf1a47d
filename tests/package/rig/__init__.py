"""Whole Debian systems for the tests of the package: a root folder, and a virtual machine."""
