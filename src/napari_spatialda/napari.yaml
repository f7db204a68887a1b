name: napari-spatialda
display_name: SpatialDA
visibility: public
categories: [Annotation, Measurement, Visualization]
contributions:
  commands:
    - id: napari-spatialda.dock
      title: Spatial cell maps
      python_name: napari_spatialda.widgets.dock:Dock
    - id: napari-spatialda.tiles
      title: Slide tiles
      python_name: napari_spatialda.widgets.tiles_dock:TilesDock
    - id: napari-spatialda.simulated_slide
      title: Open a simulated multiplex slide
      python_name: napari_spatialda.widgets.contributions:create_simulated_layers
    - id: napari-spatialda.write_points
      title: Save cells as Parquet
      python_name: napari_spatialda.widgets.contributions:write_points
    - id: napari-spatialda.write_directory
      title: Save layers with vectors to a directory
      python_name: napari_spatialda.widgets.contributions:write_directory
    - id: napari-spatialda.get_reader
      title: Open cell tables or a project in the dock
      python_name: napari_spatialda.widgets.drops:get_reader
  readers:
    - command: napari-spatialda.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.csv", "*.tsv", "*.txt", "*.csv.gz", "*.tsv.gz", "*.txt.gz", "*.parquet", "*.pq", "*.h5ad",
         "*.xlsx", "*.xls", "*.geojson", "*.annotations", "project.json"]
  widgets:
    - command: napari-spatialda.dock
      display_name: Spatial cell maps
    - command: napari-spatialda.tiles
      display_name: Slide tiles
  sample_data:
    - command: napari-spatialda.simulated_slide
      key: simulated_slide
      display_name: Simulated multiplex slide
  writers:
    - command: napari-spatialda.write_points
      display_name: Cells as Parquet
      layer_types: [points]
      filename_extensions: [.parquet]
    - command: napari-spatialda.write_directory
      display_name: Save to Folder
      layer_types: ["vectors+", "image*", "labels*", "points*", "shapes*"]
      filename_extensions: []
  menus:
    napari/layers/classify:
      - command: napari-spatialda.dock
