"""The zero-shot mixture: experts that each read the history, and the gate that fuses their forecasts."""
