"""The implementations of the interfaces in `shared.ports`. Only `shared.application` imports them."""
