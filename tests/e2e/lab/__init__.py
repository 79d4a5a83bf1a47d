"""Throwaway hosts, servers and clients for testing the real program in the real kernel."""
