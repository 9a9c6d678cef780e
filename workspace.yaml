# For `dagster dev -w workspace.yaml`, with ROADLAKE_PROJECT naming the project's folder.
load_from:
  - python_module:
      module_name: platform_defs
      attribute: defs
      location_name: roadlake
      working_directory: .
