"""What bench/in_vllm.py needs."""
