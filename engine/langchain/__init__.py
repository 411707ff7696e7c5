"""LangChain inside nodes. These modules are imported only where langchain-core is in use."""
