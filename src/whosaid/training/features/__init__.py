"""From items to what the networks read: backbones, the cache, and the Beam jobs that fill it."""
