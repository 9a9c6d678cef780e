"""Is anything wrong that the webhook has not heard of?"""

import dagster as dg

from platform_defs.resources.project import ProjectResource
from platform_defs.sensors.failures import cause_of, recent_failures


@dg.sensor(minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
def alerts(context: dg.SensorEvaluationContext, project: ProjectResource) -> dg.SkipReason:
    """Tells `alerts.webhook` of failed runs, lag and silent topics."""
    # It sends by itself and launches no run, since runs may be just what is broken.
    from roadlake.operations.alerts import Alert, announce, topic_alerts

    with project.open() as opened:
        settings = opened.settings.alerts
        if settings.webhook is None:
            return dg.SkipReason("No `alerts.webhook` is set.")
        found = [
            Alert("failed_run", job, cause_of(context.instance, run))
            for job, run in recent_failures(context.instance).items()
        ]
        for layer in opened.layers:
            if opened.is_streamed(layer.name):
                found += topic_alerts(layer, opened.kafka, settings)
        webhook = settings.webhook.get_secret_value()
        sent = announce(opened.lake.catalog, webhook, opened.folder.name, found)
    return dg.SkipReason(f"{len(found)} alerts are firing; {sent} messages were sent.")
