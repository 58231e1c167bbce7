"""Takes in ONNX files that other tools exported. `importer.import_onnx` is the way in."""
