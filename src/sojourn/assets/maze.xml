<mujoco model="maze">
  <option timestep="0.01" gravity="0 0 0"/>
  <default>
    <geom type="capsule" size="0.02" condim="1" contype="0" rgba="0.4 0.45 0.55 1"/>
    <joint type="slide" damping="1"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <camera name="track" pos="0.25 0.25 1"/>
    <geom fromto="-0.1 -0.1 0 0.6 -0.1 0"/>
    <geom fromto="-0.1 0.6 0 0.6 0.6 0"/>
    <geom fromto="-0.1 -0.1 0 -0.1 0.6 0"/>
    <geom fromto="0.6 -0.1 0 0.6 0.6 0"/>
    <geom name="wall" fromto="0.2 0.3 0 0.6 0.3 0"/>
    <site name="goal" pos="0.3 0.5 0" size="0.02" rgba="0.2 0.7 0.3 1"/>
    <body name="ball">
      <geom type="sphere" size="0.03" density="1000" contype="1" rgba="0.9 0.5 0.1 1"/>
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x"/>
    <motor joint="y"/>
  </actuator>
</mujoco>
