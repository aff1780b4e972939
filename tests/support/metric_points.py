"""Reads the data points that OpenTelemetry collected. The Functions worker imports this module, and has no pytest."""


def list_metric_points(metrics_data):
    """Return the metric name, dimensions and value of each point. The value of a histogram is its maximum."""
    return [
        (metric.name, dict(point.attributes), point.value if hasattr(point, "value") else point.max)
        for resource in (metrics_data.resource_metrics if metrics_data else ())
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
    ]


def select_metric_values(metric_points, metric):
    """Return the values of `metric`, keyed by their space-separated dimension values in declaration order.

    Fails the test if a point has a dimension name or value that `metric` does not declare.
    """
    values_by_dimensions = {}
    for name, dimensions, value in metric_points:
        if name == metric.name:
            assert dimensions.keys() == metric.dimensions.keys()
            assert all(
                dimensions[key] in allowed_values for key, allowed_values in metric.dimensions.items() if allowed_values
            )
            values_by_dimensions[" ".join(dimensions[key] for key in metric.dimensions)] = value
    return values_by_dimensions
