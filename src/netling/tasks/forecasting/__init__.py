"""Continuing a time series: `series` reads it, `windows` cuts it, and `fitting` learns from it."""

from netling.tasks.forecasting.forecaster import Forecaster
from netling.tasks.forecasting.training import train_forecast

__all__ = ["Forecaster", "train_forecast"]
