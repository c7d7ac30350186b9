"""Find an equation for some frames: by sparse regression, and then through the integrator."""
