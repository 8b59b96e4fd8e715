<rules>
  <query name="a" witin="5"><Seq><event stream="e"/></Seq></query>
  <query name="b" within="5"><Rel><event stream="e" where="e.n > 1) OR (true"/></Rel></query>
  <query name="c" within="5 INTO t"><Sq/></query>
  <query name="d" ties="loose"><event stream="e">e.n > 1</event></query>
</rules>
