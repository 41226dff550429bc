"""The words for months and for powers of ten, as folded text has them."""
# ruff: noqa: RUF001

_MONTHS_BY_LANGUAGE = {
    "de": "januar februar märz april mai juni juli august september oktober november dezember",
    "nl": "januari februari maart april mei juni juli augustus september oktober november december",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "pt": "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "pl": "stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia",
    "tr": "ocak şubat mart nisan mayıs haziran temmuz ağustos eylül ekim kasım aralık",
    "ru": "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
    "uk": "січня лютого березня квітня травня червня липня серпня вересня жовтня листопада грудня",
    "ar": "يناير فبراير مارس أبريل مايو يونيو يوليو أغسطس سبتمبر أكتوبر نوفمبر ديسمبر",
    "hi": "जनवरी फरवरी मार्च अप्रैल मई जून जुलाई अगस्त सितंबर अक्टूबर नवंबर दिसंबर",
}
_SCALES_BY_POWER = {
    3: "thousand тыс",
    4: "万 萬 만",
    5: "lakh lakhs",
    6: "million millions millionen millón millones milioni milhões miljoen mn mio mln млн",
    7: "crore crores",
    8: "亿 億 억",
    9: "billion bn milliard milliards milliarde milliarden miliardi miljard mrd mld млрд",
    12: "trillion",
}

ENGLISH_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
OTHER_MONTHS = {  # in the form that follows a day
    name: number for names in _MONTHS_BY_LANGUAGE.values() for number, name in enumerate(names.split(), 1)
}
SCALES = {word: power for power, words in _SCALES_BY_POWER.items() for word in words.split()}
