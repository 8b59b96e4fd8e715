<?xml version="1.0" encoding="UTF-8"?>
<GraphModelData>
  <CEPSoftwareVersion>2</CEPSoftwareVersion>
  <inputAdaptors>
    <inputAdaptorClassName>com.sodbase.inputadaptor.StubInputAdaptor</inputAdaptorClassName>
    <adaptorParams>orders</adaptorParams>
  </inputAdaptors>
  <inputAdaptors>
    <inputAdaptorClassName>com.sodbase.inputadaptor.TimerInputAdaptor</inputAdaptorClassName>
    <adaptorParams>tick</adaptorParams><adaptorParams>100</adaptorParams>
  </inputAdaptors>
  <inputAdaptors>
    <inputAdaptorClassName>com.sodbase.inputadaptor.timer.TimerInputAdaptor</inputAdaptorClassName>
    <adaptorParams>tock</adaptorParams><adaptorParams>1970-01-01 00:00:00</adaptorParams><adaptorParams>100</adaptorParams>
  </inputAdaptors>
  <inputAdaptors>
    <inputAdaptorClassName>com.sodbase.inputadaptor.SocketInputAdaptor</inputAdaptorClassName>
    <adaptorParams>remote</adaptorParams><adaptorParams>0</adaptorParams>
  </inputAdaptors>
  <SODSQLs>CREATE QUERY small SELECT a.id, a.wait FROM a:orders PATTERN a WHERE a.wait &lt; 50</SODSQLs>
  <SODSQLs>CREATE QUERY seen
    SELECT a.id AS copy, b.id AS once, c.id AS soon, d.id AS later, e.id AS whole, e.part, f.part AS number
    FROM a:copies, b:unique, c:soon, d:later, e:parts, f:numbers PATTERN a|b|c|d|e|f</SODSQLs>
  <SODSQLs><![CDATA[CREATE QUERY counted SELECT count(k.id) AS n
    FROM a:tick, k:remote, b:tock PATTERN a;k^+;b WITHIN 100 ORDERED]]></SODSQLs>
  <SODSQLs>CREATE QUERY whole SELECT a.id FROM a:remote PATTERN a</SODSQLs>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.connection.ConnectToSodInputOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>copies</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>small</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.ConnectToSodInputOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>unique</adaptorParams><adaptorParams>10</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>small</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.timer.FixedDelayTimerOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>soon</adaptorParams><adaptorParams>5</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>small</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.timer.DelayTimerOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>later</adaptorParams><adaptorParams>wait</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>small</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.eventsplit.EventSplitOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>parts</adaptorParams><adaptorParams>2</adaptorParams><adaptorParams>part</adaptorParams><adaptorParams>true</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>small</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.eventsplit.EventSplitOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>numbers</adaptorParams><adaptorParams>2</adaptorParams><adaptorParams>part</adaptorParams><adaptorParams>false</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>small</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.socket.AddressVarySocketOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>?{host}:?{port}</adaptorParams><adaptorParams>0</adaptorParams>
    <isOutputAsSelection>true</isOutputAsSelection><isExternal>false</isExternal><queryName>counted</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <outputAdaptorClassName>com.sodbase.outputadaptor.PrintEventOutputAdaptor</outputAdaptorClassName>
    <isOutputAsSelection>false</isOutputAsSelection><isExternal>false</isExternal><queryName>whole</queryName>
  </outputAdaptors>
</GraphModelData>
