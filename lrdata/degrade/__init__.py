"""Recipe -> plan -> executor. A recipe says what may happen, a plan what does, and an executor applies it."""
