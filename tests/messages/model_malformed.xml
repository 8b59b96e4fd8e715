<?xml version="1.0" encoding="UTF-8"?>
<GraphModelData>
  <CEPSoftwareVersion>2</CEPSoftwareVersion>
  <SODSQLs>CREATE QUERY low SELECT a.id FROM a:e PATTERN a WHERE a.v < 5</SODSQLs>
</GraphModelData>
