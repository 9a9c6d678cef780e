"""Generate SDII messages."""

from google.protobuf import message_factory

from roadlake.codecs.sdii import sdii_descriptor

START_MS = 1_597_850_904_882
Message = message_factory.GetMessageClass(sdii_descriptor())


def sdii_message(
    positions=((-89.296875, 41.484375),),
    start_ms=START_MS,
    events=("signRecognition",),
    speed_mps=None,
    **envelope,
):
    """The bytes of a path of (lon, lat), a second apart. `events=None` makes a plain probe."""
    message = Message(envelope={"version": "3.3.1", "submitter": "fleet"} | envelope, path={})
    for second, (lon, lat) in enumerate(positions):
        message.path.positionEstimate.add(
            timeStampUTC_ms=start_ms + 1000 * second,
            positionType=1,
            longitude_deg=lon,
            latitude_deg=lat,
            horizontalAccuracy_m=5,
            speed_mps=speed_mps,
        )
    if events is not None:
        message.pathEvents.SetInParent()
    for name in events or ():
        event = getattr(message.pathEvents, name).add()
        for field in event.DESCRIPTOR.fields:
            if field.is_required and field.message_type:
                getattr(event, field.name).SetInParent()
            elif field.is_required:
                setattr(event, field.name, start_ms if field.number == 1 else 1)
    return message.SerializeToString()
