-- Returns `redis.register_function`, and a function that runs a library's body and returns what it registered.
local host = ...

local is_flag = {}
for name in host.flags:gmatch("%S+") do is_flag[name] = true end

-- These are nil unless a library's body is running.
local registered, is_taken

local function check(holds, problem)
  if not holds then error({ err = "ERR " .. problem }) end
end

local function text(value, problem)
  check(type(value) == "string" or type(value) == "number", problem)
  return tostring(value)
end

local function flag_list(flags)
  check(type(flags) == "table", "flags argument to redis.register_function must be a table representing function flags")
  local names = {}
  for _, flag in ipairs(flags) do
    names[#names + 1] = text(flag, "unknown flag given"):lower()
    check(is_flag[names[#names]], "unknown flag given")
  end
  return table.concat(names, ",")
end

local function from_named(arguments)
  check(type(arguments) == "table",
    "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments).")
  local entry = {}
  for key, value in pairs(arguments) do
    key = text(key, "named argument key given to redis.register_function is not a string"):lower()
    if key == "function_name" then
      entry.name = text(value, "function_name argument given to redis.register_function must be a string")
    elseif key == "description" then
      entry.description = text(value, "description argument given to redis.register_function must be a string")
    elseif key == "callback" then
      check(type(value) == "function", "callback argument given to redis.register_function must be a function")
      entry.callback = value
    else
      check(key == "flags", "unknown argument given to redis.register_function")
      entry.flags = flag_list(value)
    end
  end
  check(entry.name, "redis.register_function must get a function name argument")
  check(entry.callback, "redis.register_function must get a callback argument")
  return entry
end

local function from_positional(name, callback)
  name = text(name, "first argument to redis.register_function must be a string")
  check(type(callback) == "function", "second argument to redis.register_function must be a function")
  return { name = name, callback = callback }
end

local function register_function(...)
  check(registered, "redis.register_function can only be called on FUNCTION LOAD command")
  local count = select("#", ...)
  check(count == 1 or count == 2, "wrong number of arguments to redis.register_function")
  local entry = (count == 1 and from_named or from_positional)(...)
  check(entry.name:find("^[%w_]+$"),
    "Library names can only contain letters, numbers, or underscores(_) and must be at least one character long")
  check(not is_taken[entry.name:lower()], "Function already exists in the library")
  registered[#registered + 1], is_taken[entry.name:lower()] = entry, true
end

local function collect(body)
  registered, is_taken = {}, {}
  local succeeded, failure = host.pcall(body)
  local entries = registered
  registered, is_taken = nil, nil
  return succeeded and entries, failure
end

return register_function, collect
