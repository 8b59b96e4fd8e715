<project>
  <name>not a model</name>
</project>
