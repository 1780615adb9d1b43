-- Fills `environment`, the globals that every script shares, and returns the function that runs a script.
-- Scripts reach tables only through read-only proxies, so none can leave anything behind for the next.
local environment, host = ...
local describe, rethrow_if_killed = host.describe, host.rethrow_if_killed

-- Garbage counts against the memory limit, so it is collected sooner than Lua would.
collectgarbage("setpause", 140)
collectgarbage("setstepmul", 400)

local function refuse()
  error("Attempt to modify a readonly table", 2)
end

local proxies = {}

local function read_only(contents, proxy)
  proxy = proxy or {}
  local metatable = { __index = contents, __newindex = refuse }
  metatable.__metatable = setmetatable({}, { __newindex = refuse, __metatable = false })
  proxies[proxy], proxies[metatable.__metatable] = true, true
  return setmetatable(proxy, metatable)
end

local function sparing_proxies(change)
  return function(target, ...)
    if proxies[target] then refuse() end
    return change(target, ...)
  end
end

table.insert = sparing_proxies(table.insert)

-- A script that is being killed may not catch that. Other errors are caught as text, as in Redis.
local function caught(succeeded, ...)
  if succeeded then return true, ... end
  rethrow_if_killed()
  local failure = ...
  if type(failure) == "userdata" then return false, (describe(failure)) end
  if type(failure) == "table" and type(rawget(failure, "err")) == "string" then return false, failure.err end
  return false, failure
end

local function packed(...)
  return { count = select("#", ...), ... }
end

local function call_packed(body, ...)
  return packed(body(...))
end

-- Lua's own `pcall` and `xpcall` overrun their stack frame if given over 19 results, which aborts a debug build.
local function protected(...)
  local succeeded, outcome = pcall(call_packed, ...)
  if succeeded then return true, unpack(outcome, 1, outcome.count) end
  if type(outcome) == "string" then outcome = outcome:match("^sandbox:%d+: (.*)") or outcome end
  return caught(false, outcome)
end

local resume = coroutine.resume
function coroutine.resume(...)
  return caught(resume(...))
end

-- The handler runs after unwinding, because hooks may be off before it, and then nothing could kill it.
local function handled(handler, succeeded, ...)
  if succeeded then return true, ... end
  return false, (select(2, protected(handler, ...)))
end

-- Lua 5.1 does not verify bytecode.
local function load_text(source, name)
  if type(source) == "string" and source:byte() == 27 then return nil, "binary chunks are not allowed" end
  local chunk, problem = loadstring(source, name)
  if not chunk then return nil, problem end
  return setfenv(chunk, environment)
end

local function reply(field)
  return function(text)
    if type(text) ~= "string" then return { err = "ERR wrong number or type of arguments" } end
    if field == "err" then
      text = text:gsub("^%-", "")
      if not text:find(" ") then text = "ERR " .. text end
    end
    return { [field] = text }
  end
end

local redis = {
  call = host.call, pcall = host.pcall, setresp = host.setresp, sha1hex = host.sha1hex, log = host.log,
  error_reply = reply("err"), status_reply = reply("ok"),
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REDIS_VERSION = host.version, REDIS_VERSION_NUM = host.version_number,
  -- Scripts written for Redis call these first. With no replica and no file to write, they have nothing to change.
  replicate_commands = function() return true end, set_repl = function() end,
  REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
}

local globals = {
  _G = environment, _VERSION = _VERSION,
  assert = assert, error = error, gcinfo = gcinfo, getmetatable = getmetatable, ipairs = ipairs, next = next,
  pairs = pairs, rawequal = rawequal, rawget = rawget, select = select, tonumber = tonumber, tostring = tostring,
  type = type, unpack = unpack,
  rawset = sparing_proxies(rawset), setmetatable = sparing_proxies(setmetatable),
  loadstring = load_text, pcall = protected,
  xpcall = function(body, handler) return handled(handler, protected(body)) end,
  -- The collector's settings would outlive the script.
  collectgarbage = function(option, ...)
    if option == "stop" or option == "setpause" or option == "setstepmul" then return 0 end
    return collectgarbage(option, ...)
  end,
  bit = read_only(host.bit), cjson = read_only(host.cjson), cmsgpack = read_only(host.cmsgpack),
  struct = read_only(host.struct), coroutine = read_only(coroutine),
  math = read_only(math), redis = read_only(redis), string = read_only(string), table = read_only(table),
}

setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
})
read_only(globals, environment)
getmetatable("").__metatable = read_only({ __index = globals.string })

local function locate(failure)
  local message, has_code
  if type(failure) == "userdata" then
    message, has_code = describe(failure)
  elseif type(failure) == "table" then
    message = rawget(failure, "err")
    has_code = type(message) == "string"
  else
    message = tostring(failure)
  end
  if type(message) ~= "string" then message = "unknown error" end
  return { message = has_code and message or "ERR " .. message, line = host.current_line() }
end

local running

local function first_result()
  return (running())
end

return function(script, keys, arguments)
  running, globals.KEYS, globals.ARGV = script, keys, arguments
  return xpcall(first_result, locate)
end
