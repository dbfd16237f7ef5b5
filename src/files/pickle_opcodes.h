// The opcodes of Python's pickles, by their names in pickletools.
#pragma once

// clang-format off
enum {
  // Protocol 0, which is text.
  MARK = '(', STOP = '.', POP = '0', NONE = 'N', INT = 'I', LONG = 'L', FLOAT = 'F', UNICODE = 'V',
  TUPLE = 't', LIST = 'l', DICT = 'd', APPEND = 'a', SETITEM = 's', GLOBAL = 'c', REDUCE = 'R',
  BUILD = 'b', PERSID = 'P', GET = 'g', PUT = 'p',
  // Protocol 1.
  POP_MARK = '1', BINFLOAT = 'G', BININT = 'J', BININT1 = 'K', BININT2 = 'M', BINUNICODE = 'X',
  BINSTRING = 'T', SHORT_BINSTRING = 'U', EMPTY_TUPLE = ')', EMPTY_LIST = ']', APPENDS = 'e',
  EMPTY_DICT = '}', SETITEMS = 'u', BINPERSID = 'Q', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q',
  LONG_BINPUT = 'r',
  // Protocols 2 to 5.
  PROTO = 0x80, NEWOBJ = 0x81, TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87, NEWTRUE = 0x88,
  NEWFALSE = 0x89, LONG1 = 0x8a, LONG4 = 0x8b, BINBYTES = 'B', SHORT_BINBYTES = 'C',
  SHORT_BINUNICODE = 0x8c, EMPTY_SET = 0x8f, ADDITEMS = 0x90, FROZENSET = 0x91, NEWOBJ_EX = 0x92,
  STACK_GLOBAL = 0x93, MEMOIZE = 0x94, FRAME = 0x95, BYTEARRAY8 = 0x96,
};
// clang-format on
