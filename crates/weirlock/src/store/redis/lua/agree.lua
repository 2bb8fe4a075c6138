-- Returns a value that all share, such as the secret. The first proposal is kept while it is in use.
--
-- KEYS: the value.
-- ARGV: the proposal, and the TTL.

local value = redis.call('GET', KEYS[1])
if value then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
  return value
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ARGV[1]
