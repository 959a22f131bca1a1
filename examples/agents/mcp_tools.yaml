# The tools of an MCP server, which treepo starts. It needs: pip install mcp
#
#   treepo train calculator-nano actor_rollout_ref.rollout.multi_turn.tool_config_path=examples/agents/mcp_tools.yaml
tools:
  - config:
      type: mcp
      command: [python3, examples/agents/mcp_calculator.py]
      max_connections: 2
