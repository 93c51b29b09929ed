"""Translates an integer kernel to pipelined Verilog."""
