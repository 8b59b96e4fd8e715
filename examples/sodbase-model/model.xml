<?xml version="1.0" encoding="UTF-8"?>
<?usage
Orders that are not paid within fifteen minutes, as a SODBASE model. An adaptor delays the rows of `placed`.

epl run examples/sodbase-model/model.xml --input examples/sodbase-model/events.csv --only unpaid
?>
<GraphModelData>
  <CEPSoftwareVersion>2</CEPSoftwareVersion>
  <inputAdaptors>
    <inputAdaptorClassName>com.sodbase.inputadaptor.StubInputAdaptor</inputAdaptorClassName>
    <adaptorParams>shop</adaptorParams>
    <isExternal>false</isExternal>
  </inputAdaptors>
  <SODSQLs>
    CREATE QUERY placed
    SELECT T1.order AS order FROM T1:shop PATTERN T1 WHERE T1.action = 'place' WITHIN 0
  </SODSQLs>
  <SODSQLs>
    CREATE QUERY unpaid
    SELECT T1.order AS order, T1.total AS total
    FROM T1:shop, T2:shop, T3:deadline
    PATTERN T1;!T2;T3
    WHERE T1.action = 'place' AND T2.action = 'pay' AND T1.order = T3.order AND T2.order = T3.order
    WITHIN 900000
    ORDERED
  </SODSQLs>
  <outputAdaptors>
    <isOutputAsSelection>true</isOutputAsSelection>
    <outputAdaptorClassName>com.sodbase.outputadaptor.timer.FixedDelayTimerOutputAdaptor</outputAdaptorClassName>
    <adaptorParams>deadline</adaptorParams>
    <adaptorParams>900000</adaptorParams>
    <isExternal>false</isExternal>
    <queryName>placed</queryName>
  </outputAdaptors>
  <outputAdaptors>
    <isOutputAsSelection>true</isOutputAsSelection>
    <outputAdaptorClassName>com.sodbase.outputadaptor.PrintEventOutputAdaptor</outputAdaptorClassName>
    <isExternal>false</isExternal>
    <queryName>unpaid</queryName>
  </outputAdaptors>
</GraphModelData>
