"""What a model costs: parameters, MAdds, peak memory and latency."""
