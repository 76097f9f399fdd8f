<?xml version="1.0"?>
<package format="3">
  <name>dehaze_recorder</name>
  <version>0.3.0</version>
  <description>Records RGB-D bags that survive a crash, for training dehazing models</description>
  <maintainer email="maintainers@dehaze.example">dehaze maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- The code is the Python package dehaze.ros.recorder. -->
  <exec_depend>dehaze</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
