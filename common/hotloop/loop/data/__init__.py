"""Where a step gets its batch: from arrays on the device, or from a stream."""
