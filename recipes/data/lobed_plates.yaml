# A population on plates of many shapes, each with a mesh of its own.
resolution: 40
families:
  lobed_plates:
    solver:
      _target_: lobed_plates
      resolution: ${data.resolution}

sizes:
  smoke: {resolution: 8}
  laptop: {resolution: 20}
