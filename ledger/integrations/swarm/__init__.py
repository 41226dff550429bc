"""The tracer for a swarm of agents that publish messages to each other."""
