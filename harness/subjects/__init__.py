"""Adapters that put real code behind the protocols of `bystander.properties`."""
