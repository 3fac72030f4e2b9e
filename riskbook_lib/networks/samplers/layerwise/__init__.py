"""The sampler that moves a network's dense head apart from its trunk."""
