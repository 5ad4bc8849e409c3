"""From any route's predictions to scores, a range for the noise rate, and actions.

docs/verdicts.md explains the method. `evidence` is what a route hands over, `noise_model` is
fitted to it, `scorer` weighs the result, and `policy` turns scores into actions.
"""
